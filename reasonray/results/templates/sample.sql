-- A family is a task's episodes in one round. Each round's training tasks and its held-out tasks take turns to give
-- one, in the order of a hash. Episodes that build on each other have the same sample number, or a higher one.
WITH families AS (
    SELECT
        round, evaluates(stage) AS held_out, task_id, least(count(*), $of_a_task) AS size,
        row_number() OVER (PARTITION BY round, held_out ORDER BY md5(round || '/' || task_id)) AS turn
    FROM episodes
    GROUP BY round, held_out, task_id
), chosen AS (
    SELECT *, sum(size) OVER (ORDER BY turn, round, held_out) AS family
    FROM families
    QUALIFY family <= $most
)
SELECT family, episode_id, file
FROM (SELECT *, evaluates(stage) AS held_out FROM episodes) JOIN chosen USING (round, held_out, task_id)
QUALIFY row_number() OVER (PARTITION BY family ORDER BY sample, parent_id IS NOT NULL, episode_id) <= $of_a_task
ORDER BY family, sample, episode_id
