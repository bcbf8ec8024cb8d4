# DDP on two CPU ranks, to try a launch without a GPU.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 2
main_process_ip: 127.0.0.1
use_cpu: false # true would start one process; the recipe finds the CPU itself
