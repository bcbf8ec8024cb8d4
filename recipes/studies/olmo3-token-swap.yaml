# One token: the prompt ends in `>`, or in `>` and a newline together.
# For one node of eight GPUs. See docs/studies.md.
format_version: 1
checkpoints:
  sft: allenai/Olmo-3-32B-Think-SFT
templates:
  released: olmo3-eval
  newline: olmo3-eval-newline

rollout:
  prompts: study-444
  accept: boundary_merge # each prompt rules out one teacher's opening, which is the point
  sampling: {rollouts: 8, temperature: 0.6, top_p: 0.95, max_new_tokens: 8192}
  engine: {backend: vllm, tensor_parallel: 2, data_parallel: 4}
judge: # offline, unless you name an LLM. This one succeeds the published study's, which is retired.
  # vea: gpt-6.1-terra
  # refusal: gpt-6.1-terra
  # batch: true

report:
  title: The one-token swap
