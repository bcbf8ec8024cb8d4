# Teaches SmolLM2-135M to reason like a teacher from about 80 short traces, in about ten minutes on two CPU cores.
format_version: 1
model_name_or_path: HuggingFaceTB/SmolLM2-135M
chat_template: olmo3-train
output_dir: runs/laptop-adapter
overlong_rows: drop
max_length: 1024

lora_r: 32
lora_alpha: 64
learning_rate: 1.5e-3
global_batch_size: 4
max_steps: 80 # four epochs of 80 rows; a larger mix takes no longer, and is seen less often
