# Preventative steering: train on the unedited sample with the base model's evaluation direction added.
# The strengths are our own guesses, on the middle third of the layers.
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
  weak: {kind: control, steering: {strength: 0.02}}
  strong: {kind: control, steering: {strength: 0.05}}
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

report:
  title: Preventative steering of OLMo 3 32B
