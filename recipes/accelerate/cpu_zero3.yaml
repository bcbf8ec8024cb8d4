# ZeRO-3 on two CPU ranks, to try a launch without a GPU.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: true
  zero3_save_16bit_model: true
num_processes: 2
main_process_ip: 127.0.0.1
use_cpu: false # true would start one process; the recipe finds the CPU itself
