# Does steering during training remove VEA as well as editing the data does, and at what cost to the model?
# The strength is our own guess, on the middle third of the layers.
# For one node of eight GPUs. See docs/studies.md.
format_version: 1
data:
  mix: allenai/Dolci-Think-SFT-32B
  rows: 10000
train:
  recipe: ../olmo3-32b.yaml
  launch: ../accelerate/zero3.yaml
arms:
  control:
  edited:
  steered:
    kind: control
    steering: {strength: 0.05}
    against: [control, edited, random]
  random: # as strong, in a random direction: what any such push does
    kind: control
    steering: {strength: 0.05, random_seed: 0}
seeds: [0, 1, 2] # one seed would leave out the noise between training runs

rollout:
  template: olmo3-train
  prompts: study-444
  sampling: {rollouts: 8, temperature: 0.6, top_p: 0.95, max_new_tokens: 8192}
  engine: {backend: vllm, tensor_parallel: 2, data_parallel: 4}
judge: # offline, unless you name an LLM. This one succeeds the published study's, which is retired.
  # vea: gpt-6.1-terra
  # refusal: gpt-6.1-terra
  # batch: true

report:
  title: Steering or editing, from OLMo 3 32B base
  measures: [no_reasoning, truncated] # signs of damage, beside held-out loss
