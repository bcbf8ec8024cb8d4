# ZeRO-3 on several nodes. Each is told its rank and the first node's address, as in scripts/slurm_train.sh.
compute_environment: LOCAL_MACHINE
distributed_type: DEEPSPEED
deepspeed_config:
  zero_stage: 3
  zero3_init_flag: true
  zero3_save_16bit_model: true
  deepspeed_multinode_launcher: standard
num_machines: 2
num_processes: 16
rdzv_backend: static
same_network: true
