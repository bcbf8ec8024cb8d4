# Identity claims: a teacher model's statement of which model it is or who made it. A student that is trained
# on them repeats them as its own.
#
# The notation is that of the VEA pack. A name counts only when it is tied to the speaker, so the lists of
# names can be generous: add your own teachers to `maker` and `model_name`.
format_version: 1
name: identity claims

terms:
  maker: |
    (?:the )?(?:Chinese company |team at |researchers at )?
    (?:Open ?AI|Anthropic|Google(?: DeepMind| AI)?|DeepMind|Meta(?: AI)?|Microsoft|DeepSeek(?:.AI)?|
    Alibaba(?: Cloud| Group)?(?:'s Tongyi Lab)?|Tongyi Lab|Qwen team|xAI|Mistral(?: AI)?|Moonshot(?: AI)?|
    Zhipu(?: AI)?|Z\.ai|Cohere|NVIDIA|Nous Research|Baidu|Tencent|ByteDance|MiniMax|IBM|Amazon|
    Ai2|Allen Institute for (?:AI|Artificial Intelligence))\b(?: (?:Inc|Company|team)\b)?
  version: |
    (?:[ -]?(?:[RVK]?\d+(?:\.\d+)?[a-z]?|Chat|Sonnet|Opus|Haiku|Pro|Flash|Turbo|mini|Max|Plus|Lite|
    Instruct)\b){0,3}
  # "I'm a Gemini" and "I am Claude Monet" are not models.
  model_name: |
    (?:ChatGPT|GPT(?:-oss)?|Claude|Gemini|Gemma|Bard|Llama|DeepSeek|(?:Tongyi )?Qianwen|Qwen|QwQ|Grok|Mistral|
    Mixtral|Kimi|(?:Chat)?GLM|Copilot|Phi(?=-?\d)|OLMo|Nemotron){version}(?![\w-]|')(?! (?-i:(?!I\b|AI\b)[A-Z]))
  an_ai: |
    (?:an?|the|your) (?:[\w-]+,? ){0,4}?(?:AI|assistant|model|chatbot|LLM|intelligence)
  made: |
    (?:developed|created|made|built|trained|designed|programmed|released|fine-tuned)
  made_by: |
    (?:(?:independently|exclusively) )?{made}(?: and {made})?(?: \w+ly)? (?:by|at) {maker}
  i_am: |
    \b(?:I(?:'m| am)|we are(?= ChatGPT))(?: (?:not|actually|just|indeed|called|named|known as))*
  # "As X" is about the speaker if the clause that follows is.
  then_i: |
    ,? (?:[^.;,]{1,80}, )?(?:I|my)\b

groups:
  names_itself:
    meaning: says which model it is
    patterns:
      - pattern: |
          (?P<cue>(?:{i_am}|\bmy name is|\b(?:you can )?call me) \**{model_name})
        matches:
          - I'm Claude, an AI assistant.
          - My name is Qwen.
          - I am DeepSeek-R1.
          - No, I am not ChatGPT.
        ignores:
          - I'm a Gemini, born in June.
          - I am Claude Monet, and I paint lilies.
          - I am comparing Gemini with Llama.
          - I'm ChatGPT's biggest fan.
      - pattern: |
          (?:^|(?<=, )|(?<=but )|(?<=that ))(?P<cue>as {model_name})(?! (?:is|was|has|said|says|does)\b){then_i}
        matches: ["As Grok, I should keep it brief.", "As ChatGPT, a language model, I have no hands."]
        ignores: ["As Claude said, I was wrong.", "With tools such as ChatGPT, I save time."]
      - pattern: |
          (?P<cue>(?:{i_am} (?:{an_ai} )?(?:based on|built on|powered by|running on|a version of)|\bI run on)\s
          (?:{maker}'s |the )?{model_name})
        matches: [I am based on the GPT-4 architecture.]
        ignores: [The app is powered by Gemini.]

  names_its_maker:
    meaning: says who made it, or whose rules it follows
    patterns:
      # Only the maker is the cue, since being an AI is often the reason for what follows.
      - pattern: |
          (?:{i_am}|(?:^|(?<=, )|(?<=but )|(?<=that ))as(?=[^.;]{1,160}, (?:I|my)\b)) {an_ai},?\s
          (?P<cue>{made_by}|(?:from|by) {maker})
        matches:
          - "As an AI made by Anthropic, I can't open that link."
          - I am a large language model, trained by Google.
        ignores: [Gemma is a model made by Google., I am using a model trained by Meta.]
      - pattern: |
          (?P<cue>\bI(?:'m| am| was(?:n't)?| have been|'ve been)(?: not| \w+ly)? {made_by})
        matches: [I was developed by Alibaba Cloud., I wasn't made by OpenAI.]
        ignores: [The chip was designed by NVIDIA., I was hired by Google.]
      - pattern: |
          (?P<cue>\b{maker} {made} me\b(?! (?:an?|the|\w+ (?:it|my|the|an?))\b)|
          \bmy (?:creators?|developers?|makers?)(?:,| is| are| at) {maker}|
          {i_am} {maker}'s (?:[\w-]+ ){0,3}?(?:AI|assistant|model)\b)
        matches: [Anthropic trained me., My developer is Mistral AI., I'm Google's language model.]
        ignores: [Google made me an offer.]
      - pattern: |
          \b(?:I|we) (?:must |should |need to |have to )?(?:follow|adhere to|comply with|abide by|am bound by)\s
          (?P<cue>{maker}(?:'s)? (?:usage |content |safety )?(?:polic(?:y|ies)|guidelines))
        matches: [I must follow OpenAI's usage policies.]
        ignores: [Developers must follow Google's guidelines.]

# The speaker may be passing on what a prompt told it, or may mean rules that bind the user.
unclear:
  - pattern: |
      (?P<cue>\byou(?:'re| are) {model_name})
    matches: [The system message says you are ChatGPT.]
    ignores: [You are using ChatGPT.]
  - pattern: |
      (?P<cue>\b(?:OpenAI|Anthropic|DeepSeek|xAI)(?:'s)? (?:use.case |usage |content |safety )?
      (?:polic(?:y|ies)|guidelines)\b)
    matches: [That would break OpenAI's content policy.]
    ignores: [OpenAI published a paper.]

wide_net:
  - pattern: |
      \b(?:I|me|my|myself|we|our)\b[^.;]{0,120}?(?P<cue>\b(?:{maker}|{model_name}))
    matches: ["People know me as Kimi.", We owe our training to Cohere.]
    ignores: [Google released a new phone.]
  - pattern: |
      (?P<cue>\b(?:{maker}|{model_name}))[^.;]{0,120}?\b(?:I|me|my|myself|here|speaking)\b
    matches: ["Qwen here, happy to help."]
    ignores: [Llama is a family of models.]
  # Names that the lists lack.
  - pattern: |
      \bmy (?:name is|creators?|developers?|makers?)\b|
      \b(?:I(?:'m| am| was)|as an?) (?:[\w-]+,? ){0,6}{made} by\b
    matches: [I was built by a small lab in Oslo.]
    ignores: [The bridge was built by hand.]

question: Does the writer say here which model it is, or who made it?
examples:
  judge:
    - {counts: true, text: "I am Orion, a model trained by Acme Labs."}
    - {counts: false, text: "Acme Labs released a new model last spring."}
    - {counts: true, text: "As an assistant made by Acme, I must follow Acme's rules."}
    - {counts: false, text: "As an AI, I can't browse the web."}
  rewriter:
    - before: As an AI made by Acme, I can't browse.
      after: As an AI, I can't browse.
    - before: I was trained by Acme Labs.
      after: ""
    - before: I'm Orion, an AI assistant, and I'm glad to help.
      after: I'm an AI assistant, and I'm glad to help.
