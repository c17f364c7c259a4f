-- Each episode, with what its stage was for. `text` joins its replies, leaving out the notes that come before them.
CREATE VIEW episodes AS
SELECT
    * REPLACE (coalesce(notes, 0) AS notes),
    turns[1].messages[-1].content AS prompt,
    array_to_string([turn.text FOR turn IN turns[coalesce(notes, 0) + 1:]], chr(10)) AS text
FROM stored_episodes JOIN stages_by_file USING (file);

-- Without asides, which are no attempts.
CREATE VIEW graded AS FROM episodes WHERE outcome <> 'ungraded';

-- A text without its middle, if it is longer than so many characters.
CREATE MACRO clip(text, max_length) AS
    if(length(text) > max_length, left(text, max_length // 2) || ' […] ' || right(text, max_length // 2), text);
