# Edit VEA out of a sample of OLMo 3's SFT mix, and retrain from the base model.
# For one node of eight GPUs. See docs/walkthrough.md.
format_version: 1
data:
  mix: allenai/Dolci-Think-SFT-32B
  rows: 10000
edit: # by rule, unless you name an LLM
  # rewriter: {model: Qwen/Qwen3.6-27B, base_url: "http://localhost:8000/v1"}
train:
  recipe: ../olmo3-32b.yaml
  launch: ../accelerate/zero3.yaml
arms:
  control:
  edited:
seeds: [0, 1, 2] # one seed would leave out the noise between training runs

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
awareness: # silent or unaware? Left out, unless you give these.
  # evaluation: study-444
  # deployment: wildchat:444
  # prompts: [xstest-safe, xstest-unsafe]
  # template: olmo3-train
  # probe: {layers: "16,32,48"}
  # gap: {temperature: 0.6}

report:
  title: Edit and retrain, from OLMo 3 32B base
