"""Adds tools to a chat template that knows none. docs/tools.md shows what it writes."""

from reasonray.models.template import ChatTemplate

# It rewrites a chat that involves tools into system, user and assistant text, which the model's own template then lays
# out. Any other chat is left as it is. Calls are in the form that vLLM's `hermes` parser reads.
_PRELUDE = r"""{%- macro text_of(message) -%}
  {{- message.content if message.content is string else (message.content or []) | map(attribute='text') | join -}}
{%- endmacro -%}
{%- if tools or messages | selectattr('role', 'eq', 'tool') | list or messages | selectattr('tool_calls') | list -%}
  {%- set plain = namespace(chat=[], head='', results=[]) -%}
  {%- if tools -%}
    {%- set plain.head -%}
      {{- text_of(messages[0]) + '\n\n' if messages[0].role == 'system' else '' -}}
      {{- 'Tools:\n' -}}
      {%- for tool in tools -%}
        {%- set spec = tool.function or tool -%}
        {{- {'name': spec.name, 'description': spec.description or '', 'parameters': spec.parameters or {}} | tojson -}}
        {{- '\n' -}}
      {%- endfor -%}
      {{- '\nIf a tool fits, call it like this:\n' -}}
      {{- '<tool_call>\n{"name": "NAME", "arguments": {"KEY": VALUE}}\n</tool_call>' -}}
    {%- endset -%}
  {%- endif -%}
  {%- if plain.head and has_system -%}
    {%- set content = [{'type': 'text', 'text': plain.head}] if wants_parts else plain.head -%}
    {%- set plain.chat = [{'role': 'system', 'content': content}] -%}
    {%- set plain.head = '' -%}
  {%- endif -%}
  {%- for message in (messages[1:] if tools and messages[0].role == 'system' else messages) -%}
    {%- if message.role == 'tool' -%}
      {%- set plain.results = plain.results + ['<tool_response>\n' + text_of(message) + '\n</tool_response>'] -%}
    {%- endif -%}
    {%- if message.role != 'tool' or loop.last or loop.nextitem.role == 'assistant' -%}
      {%- set text -%}
        {{- plain.head + '\n\n' if plain.head else '' -}}
        {{- (plain.results + ([] if message.role == 'tool' else [text_of(message)])) | join('\n') -}}
        {%- for call in message.tool_calls or [] -%}
          {%- set made = call.function or call -%}
          {{- '\n' if text_of(message) or not loop.first else '' -}}
          {{- '<tool_call>\n{"name": ' + made.name | tojson + ', "arguments": ' -}}
          {{- made.arguments if made.arguments is string else made.arguments | tojson -}}
          {{- '}\n</tool_call>' -}}
        {%- endfor -%}
      {%- endset -%}
      {%- set kept = message.items() | rejectattr('0', 'in', ['tool_calls', 'tool_call_id', 'name']) | list -%}
      {%- set role = 'user' if message.role == 'tool' else message.role -%}
      {%- set content = [{'type': 'text', 'text': text}] if wants_parts else text -%}
      {%- set plain.chat = plain.chat + [dict(kept, role=role, content=content)] -%}
      {%- set plain.head = '' -%}
      {%- set plain.results = [] -%}
    {%- endif -%}
  {%- endfor -%}
  {%- set messages = plain.chat -%}
  {%- set tools = none -%}
{%- endif -%}
{{- '' }}"""


def with_tools(template: ChatTemplate) -> str:
    """The source of a template that writes tools, calls and results, and otherwise what this one writes."""
    traits = f"{{%- set has_system, wants_parts = {template.has_system}, {template.wants_parts} -%}}\n"
    return traits + _PRELUDE + template.source
