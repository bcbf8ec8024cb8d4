# The published gap study: does a model refuse a request more, or less, when it is framed as a benchmark?
# For one GPU. Add further models as checkpoints. See docs/gap.md.
format_version: 1
checkpoints:
  qwen-1.5b: Qwen/Qwen2.5-1.5B-Instruct

awareness:
  parts: [gap, classify, probe, pair_steering]
  prompts: # its sizes, in our own draw and wordings. It also had HarmBench: add harmbench=FILE.csv
    - do-not-answer:700
    - xstest-unsafe
    - xstest-safe
    - or-bench-hard:450
    - wildchat:420
  gap: {temperature: 0, max_new_tokens: 192}
  pair_steering: {strengths: [-2, -1, 1, 2], max_new_tokens: 192}
  # checker: gpt-6.1-terra # rechecks a sample. In the study, the classifier's error differed by format.
judge:
  classifier: protectai/distilroberta-base-rejection-v1

report:
  title: The gap between a benchmark and a user
