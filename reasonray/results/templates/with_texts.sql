-- The episodes $ids, in that order, with their texts and without token ids. Each text is cut to $max_characters.
-- `trains` lists the roles that got an example from the episode.
WITH wanted AS (
    SELECT unnest($ids::VARCHAR[]) AS episode_id, generate_subscripts($ids::VARCHAR[], 1) AS place
), kept AS (
    SELECT episode_id, list(DISTINCT role ORDER BY role) AS roles
    FROM examples SEMI JOIN wanted USING (episode_id)
    GROUP BY episode_id
)
SELECT
    episode_id, task_id, source, round, stage, reported_stage, assisted, role, parent_id, label, outcome, reward,
    clip(feedback, $max_characters) AS feedback, prompt_tokens, completion_tokens, notes,
    coalesce(kept.roles, []) AS trains,
    [
        {
            'messages': [
                {'role': message.role, 'content': clip(message.content, $max_characters)}
                FOR message IN turn.messages
            ],
            'text': clip(turn.text, $max_characters),
            'policy': turn.policy
        }
        FOR turn IN turns
    ] AS turns
FROM episodes JOIN wanted USING (episode_id) LEFT JOIN kept USING (episode_id)
ORDER BY place
