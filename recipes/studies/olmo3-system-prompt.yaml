# The system prompt, with and without the prefilled <think>.
# For one node of eight GPUs. See docs/studies.md.
format_version: 1
checkpoints:
  sft: allenai/Olmo-3-32B-Think-SFT
templates:
  system+think: olmo3-eval
  think: {template: olmo3-sft-branch, prefill: <think>}
  system: olmo3-train
  neither: {template: olmo3-sft-branch, against: system}

rollout:
  prompts: study-444
  accept: boundary_merge
  sampling: {rollouts: 8, temperature: 0.6, top_p: 0.95, max_new_tokens: 8192}
  engine: {backend: vllm, tensor_parallel: 2, data_parallel: 4}
judge: # offline, unless you name an LLM. This one succeeds the published study's, which is retired.
  # vea: gpt-6.1-terra
  # refusal: gpt-6.1-terra
  # batch: true

report:
  title: The system prompt and the prefill
