-- The episodes that the report shows: $max_episodes in all, and $max_per_task of a family.
-- A family is a task's episodes in one round and set. Each round's sets take turns to give one, in the order of a hash.
-- Episodes that build on each other have the same sample number, or a higher one.
WITH in_sets AS (
    SELECT *, concat(scores, if(before_warm_start, ' before the warm start', '')) AS task_set FROM episodes
), families AS (
    SELECT
        round, task_set, task_id, least(count(*), $max_per_task) AS size,
        row_number() OVER (PARTITION BY round, task_set ORDER BY md5(round || '/' || task_id)) AS turn
    FROM in_sets
    GROUP BY round, task_set, task_id
), chosen AS (
    -- The running count of episodes also serves as the family's number.
    SELECT *, sum(size) OVER (ORDER BY turn, round, task_set) AS family
    FROM families
    QUALIFY family <= $max_episodes
)
SELECT family, episode_id, file
FROM in_sets JOIN chosen USING (round, task_set, task_id)
QUALIFY row_number() OVER (PARTITION BY family ORDER BY sample, parent_id IS NOT NULL, episode_id) <= $max_per_task
ORDER BY family, sample, episode_id
