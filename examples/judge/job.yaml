# A small judge in a pool of its own marks a smaller model's replies. It shows the parts, and is too small to measure.
model: HuggingFaceTB/SmolLM2-135M-Instruct
tasks: {train: tasks.csv}
env:
  name: judge
  rubric: ["The reply names a {{ kind }}."]
  max_tokens: 24
rounds: 1
sampling: {samples: 2, max_tokens: 24}
roles:
  generator: {system: Answer in one short sentence.}
  judge:
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    # So small a judge passes every control as it comes. It needs examples, and takes words of the request for the
    # reply's, so the template shows it only the reply and the criterion.
    system: You check replies strictly.
    template: '<reply-{{ question.split("<reply-", 1)[-1].split("\n\nDoes the reply meet")[0] }}'
    examples:
      - question: "<reply-797993a3>\nGood question!\n</reply-797993a3>\n\nCriterion: The reply names an animal."
        response: "\"Good question\" is not an animal.\nVerdict: no"
      - question: "<reply-b43d161f>\nRome is big.\n</reply-b43d161f>\n\nCriterion: The reply names a city."
        response: "\"Rome\" is a city.\nVerdict: yes"
      - question: "<reply-055539df>\n\n</reply-055539df>\n\nCriterion: The reply names a tool."
        response: "The reply is empty.\nVerdict: no"
      - question: "<reply-64241bbc>\nI will think about it.\n</reply-64241bbc>\n\nCriterion: The reply names a drink."
        response: "\"think\" is not a drink.\nVerdict: no"
