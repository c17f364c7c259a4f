-- A role's examples. Those of PPO and group RL are left out, since they were not accepted but only rewarded.
-- Rows with the same `key` are exported once.
WITH accepted AS (FROM examples WHERE role = $role AND segments IS NULL AND advantage IS NULL)
{% if paired %}
-- Of an example that was cut into pieces, whose ids end in `.0`, `.1` and so on, the last has the whole conversation.
, whole AS (
    SELECT *, if(contains(example_id, '.'), list(loss_mask) OVER pieces, NULL) AS piece_masks
    FROM accepted
    WINDOW pieces AS (PARTITION BY episode_id, split_part(example_id, '.', 1))
    QUALIFY len(messages) IS NOT DISTINCT FROM max(len(messages)) OVER pieces
)
-- Each example's rejected side, in order of preference: the one that the run paired it with, the attempt that a repair
-- came from, and any other worse first attempt.
, pairs AS (
    SELECT accepted.example_id, arg_min(worse.episode_id, (
        worse.episode_id IS DISTINCT FROM rejected_episode_id,
        worse.episode_id IS DISTINCT FROM source.parent_id,
        md5(example_id || worse.episode_id)
    )) AS worse_id
    FROM whole AS accepted
    JOIN episodes AS source USING (episode_id)
    JOIN graded AS worse ON worse.task_id = accepted.task_id AND worse.role = accepted.role
    WHERE worse.parent_id IS NULL AND worse.scores IS NULL AND worse.reward < accepted.reward
        AND worse.outcome NOT IN ('correct', 'error', 'unknown') AND worse.completion_tokens > 0
    GROUP BY ALL
), rejected AS (
    SELECT
        episode_id AS worse_id,
        [{'messages': if(i = 1, [], turn.messages), 'text': turn.text, 'reply': turn.reply} FOR turn, i IN turns] AS turns
    FROM episodes
    WHERE episode_id IN (SELECT worse_id FROM pairs)
)
SELECT
    example_id AS key, messages, input_ids, loss_mask, piece_masks, turns,
    task_id, episode_id, worse_id AS rejected_episode_id, round, reward
FROM whole JOIN pairs USING (example_id) JOIN rejected USING (worse_id)
{% else %}
-- A pair's id also stands for its rejected side, so its chosen side goes by its tokens.
SELECT
    if(rejected_episode_id IS NULL, example_id, md5(input_ids::VARCHAR)) AS key,
    messages, input_ids, loss_mask, task_id, episode_id, round, reward
FROM accepted
{% endif %}
ORDER BY task_id, episode_id, key
