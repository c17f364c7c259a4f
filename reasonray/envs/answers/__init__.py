"""Finding the answer in a reply. The `math`, `choice` and `countdown` environments share these modules.

Start at `commitment`, which runs the others in this order:

- `markup` strips Markdown and LaTeX styling, and finds the boxes.
- `mentions` lists everything in the reply that could be an answer.
- `selection` picks the mention that is the final answer.
- `alternatives` adds the mentions that are offered along with it.

`cues` holds the English wordings that they look for. `option_letters` applies all this to multiple choice.
"""
