-- Each episode, with what its stage was for.
CREATE VIEW episodes AS
SELECT
    * REPLACE (coalesce(notes, 0) AS notes),
    turns[1].messages[-1].content AS prompt,
    array_to_string([turn.text FOR turn IN turns[coalesce(notes, 0) + 1:]], chr(10)) AS text
FROM stored_episodes JOIN stages_by_file USING (file);

-- Without asides, which are no attempts.
CREATE VIEW graded AS FROM episodes WHERE outcome <> 'ungraded';

CREATE MACRO clip(text, most) AS
    if(length(text) > most, left(text, most // 2) || ' […] ' || right(text, most // 2), text);
