# Each GPU holds the whole model, and a share of the optimizer's state.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 2
  zero3_init_flag: false
num_processes: 8
