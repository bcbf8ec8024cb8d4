# OLMo 3 32B from the end of pretraining, when its context was 8,192 tokens.
# Give it a sample of the mix with --dataset. See docs/training.md.
format_version: 1
model_name_or_path: allenai/Olmo-3-1125-32B
model_revision: stage1-step656000
chat_template: olmo3-train
output_dir: runs/olmo3-32b-pretrained

max_length: 8192
overlong_rows: drop

# The editing study's settings: 157 steps on 10,000 rows.
lora_r: 64
lora_alpha: 128
learning_rate: 1.0e-4
lr_scheduler_type: linear
warmup_steps: 0.03
global_batch_size: 64
num_train_epochs: 1
dtype: bfloat16

# Unless flash-attn is installed, this downloads a prebuilt kernel from the Hub and runs it. Remove it to forbid that.
attn_implementation: flash_attention_2
