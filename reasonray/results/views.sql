CREATE VIEW episodes AS
SELECT
    * REPLACE (coalesce(notes, 0) AS notes),
    turns[1].messages[-1].content AS prompt,
    array_to_string([turn.text FOR turn IN turns[coalesce(notes, 0) + 1:]], chr(10)) AS text
FROM stored_episodes;

CREATE VIEW examples AS FROM stored_examples;

CREATE MACRO clip(text, most) AS
    if(length(text) > most, left(text, most // 2) || ' […] ' || right(text, most // 2), text);
