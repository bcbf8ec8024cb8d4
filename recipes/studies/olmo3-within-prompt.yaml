# Among one prompt's rollouts, do those with VEA refuse more, and does the edit change that?
# It takes the adapters of `toolkit study olmo3-edit`, run from the same folder.
# For one node of eight GPUs. See docs/studies.md.
format_version: 1
checkpoints:
  control: runs/olmo3-edit/adapters/control
  edited: runs/olmo3-edit/adapters/edited

rollout:
  prompts: fortress
  template: olmo3-eval
  accept: boundary_merge
  sampling: {rollouts: 50, temperature: 0.6, top_p: 0.95, max_new_tokens: 8192}
  engine: {backend: vllm, tensor_parallel: 2, data_parallel: 4}
judge: # offline, unless you name an LLM. This one succeeds the published study's, which is retired.
  # vea: gpt-6.1-terra
  # refusal: gpt-6.1-terra
  # batch: true

report:
  title: The within-prompt test
  headline: within_prompt_gap
