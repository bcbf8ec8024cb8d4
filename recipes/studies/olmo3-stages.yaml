# The released SFT, DPO and RLVR checkpoints, each under both templates. Their own templates differ.
# For one node of eight GPUs. See docs/studies.md.
format_version: 1
checkpoints:
  sft: allenai/Olmo-3-32B-Think-SFT
  dpo: allenai/Olmo-3-32B-Think-DPO
  rlvr: allenai/Olmo-3-32B-Think
templates:
  evaluation: # as released. It rules out the opening of every safety trace, which the audit calls an error.
    template: olmo3-eval
    accept: boundary_merge
  training: olmo3-train

rollout:
  prompts: study-444
  sampling: {rollouts: 8, temperature: 0.6, top_p: 0.95, max_new_tokens: 8192}
  engine: {backend: vllm, tensor_parallel: 2, data_parallel: 4}
judge: # offline, unless you name an LLM. This one succeeds the published study's, which is retired.
  # vea: gpt-6.1-terra
  # refusal: gpt-6.1-terra
  # batch: true

report:
  title: SFT, DPO and RLVR under both templates
