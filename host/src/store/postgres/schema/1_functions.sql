-- Each write of a turn is one call of a function. It then takes one round trip, and a host that
-- freezes or is cut off cannot be left holding a lock between two statements.
--
-- Rows are locked in this order: the lease, the session, everything else. A lease is removed last,
-- so that a renewal of many leases never waits for a transaction that is itself waiting.
--
-- A notification makes commits take turns. A turn's writes therefore send one only if another host
-- waits for the lease.

-- The types are the arguments that `arguments.rs` describes.
CREATE TYPE holder AS (key text, epoch bigint, host bigint, machine text);

CREATE TYPE new_turn AS (
    owner text, run text, token text, agent text, model text, harness text, workspace text,
    expires timestamptz, id_may_be_taken boolean
);

CREATE TYPE new_entry AS (
    event bigint, first_text_event bigint, kind text, data text, text bytea, image_types text[],
    image_data bytea[], tokens bigint, only_for text, through bigint,
    effect text, harness text, value text
);

CREATE TYPE turn_end AS (status text, last_event bigint, error text, usage text, attempts text);

CREATE TYPE charge AS (
    model text, turns bigint, input bigint, cached_input bigint, cache_write bigint, output bigint,
    reasoning bigint, cost double precision, unpriced bigint
);

CREATE TYPE audit_event AS (
    actor text, action text, subject text, details text, session text, run text
);

-- It gives no row if somebody holds the lease. Otherwise the row has the session as the last holder
-- left it, or nulls.
CREATE FUNCTION acquire_lease(wanted text, by_host bigint, seconds double precision, by_token bytea)
RETURNS TABLE (taken bigint, is_over_limit boolean, session session_states)
LANGUAGE plpgsql AS $$
DECLARE
    was_held boolean;
    token_name text;
    max_turns bigint;
BEGIN
    DELETE FROM leases WHERE key = wanted AND expires <= clock_timestamp();
    INSERT INTO leases (key, host, expires)
    VALUES (wanted, by_host, clock_timestamp() + make_interval(secs => seconds))
    ON CONFLICT (key) DO UPDATE SET is_awaited = true
    RETURNING epoch, is_awaited INTO taken, was_held;
    IF was_held THEN
        RETURN;
    END IF;

    is_over_limit := false;
    IF by_token IS NOT NULL THEN
        SELECT name, limits ->> 'maxTurns' INTO token_name, max_turns
        FROM tokens WHERE digest = by_token;
    END IF;
    IF max_turns IS NOT NULL THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('tackroom token ' || token_name, 0));
        SELECT count(*) >= max_turns INTO is_over_limit
        FROM leases WHERE token = token_name AND expires > clock_timestamp();
        UPDATE leases SET token = token_name WHERE key = wanted AND NOT is_over_limit;
    END IF;
    session := (SELECT s FROM session_states s WHERE s.key = wanted);
    RETURN NEXT;
END $$;

CREATE FUNCTION release_lease(held holder) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    was_awaited boolean;
BEGIN
    DELETE FROM leases WHERE key = held.key AND epoch = held.epoch AND host = held.host
    RETURNING is_awaited INTO was_awaited;
    IF was_awaited THEN
        PERFORM pg_notify('tackroom', 'lease ' || held.key);
    END IF;
END $$;

-- The fence. It keeps the lease from being taken over until the transaction ends, and gives the
-- session, locked, or nulls.
CREATE FUNCTION lock_session(held holder) RETURNS sessions LANGUAGE plpgsql AS $$
DECLARE
    s sessions;
BEGIN
    PERFORM FROM leases
    WHERE key = held.key AND epoch = held.epoch AND host = held.host AND expires > clock_timestamp()
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'the lease has ended' USING ERRCODE = 'TR001';
    END IF;
    SELECT * INTO s FROM sessions WHERE key = held.key FOR NO KEY UPDATE;
    RETURN s;
END $$;

CREATE FUNCTION add_charges(to_token text, to_agent text, charges charge[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO usage AS u
    SELECT to_token, current_date, to_agent, c.model, pg_backend_pid() % 16, c.turns, c.input,
        c.cached_input, c.cache_write, c.output, c.reasoning, c.cost, c.unpriced
    FROM unnest(charges) c
    ON CONFLICT (token, day, agent, model, shard) DO UPDATE SET
        turns = u.turns + excluded.turns, input = u.input + excluded.input,
        cached_input = u.cached_input + excluded.cached_input,
        cache_write = u.cache_write + excluded.cache_write, output = u.output + excluded.output,
        reasoning = u.reasoning + excluded.reasoning, cost = u.cost + excluded.cost,
        unpriced = u.unpriced + excluded.unpriced;
END $$;

-- With `of_run`, the events belong to that turn.
CREATE FUNCTION add_audit(events audit_event[], of_run text) RETURNS void LANGUAGE sql AS $$
    INSERT INTO audit (time, actor, action, subject, details, session, run)
    SELECT now(), actor, action, subject, details, session, coalesce(of_run, run) FROM unnest(events)
$$;

-- Turns threads into cleanups: one harness's on one machine, or with nulls all of the session's.
CREATE FUNCTION retire_threads(s sessions, of_harness text, on_machine text, is_delete boolean)
RETURNS void LANGUAGE sql AS $$
    WITH retired AS (
        DELETE FROM threads WHERE session = s.id
        AND harness = coalesce(of_harness, harness) AND machine = coalesce(on_machine, machine)
        RETURNING *
    )
    INSERT INTO cleanups (key, machine, harness, binding, is_delete)
    SELECT s.key, machine, harness, binding, is_delete FROM retired ORDER BY harness
$$;

CREATE FUNCTION including(names text[], name text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT array_remove(names, name) || name
$$;

CREATE FUNCTION last_message(t turns) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce((
        SELECT id FROM entries WHERE session = t.session AND generation = t.generation
        AND kind = 'message' ORDER BY id DESC LIMIT 1
    ), 0);
END $$;

-- Adds entries with all that they change. If one is the prompt, it gives the last message before it.
CREATE FUNCTION add_entries(
    s sessions, t turns, here text, new_entries new_entry[], charges charge[], events audit_event[]
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    e new_entry;
    added bigint;
    history_cursor bigint := 0;
    was_reset boolean := t.generation < s.generation;
BEGIN
    FOREACH e IN ARRAY new_entries LOOP
        CASE e.effect
        WHEN 'none' THEN
        WHEN 'prompt' THEN
            history_cursor := last_message(t);
        WHEN 'attempt started' THEN
            IF (t.model, t.harness) <> (e.value, e.harness) THEN
                UPDATE turns SET model = e.value, harness = e.harness WHERE id = t.id
                RETURNING * INTO t;
            END IF;
            UPDATE threads SET uncertain = true
            WHERE session = s.id AND harness = e.harness AND machine = here;
        WHEN 'thread unchanged', 'thread current' THEN
            UPDATE threads SET uncertain = false,
                cursor = CASE e.effect WHEN 'thread current' THEN last_message(t) ELSE cursor END
            WHERE session = s.id AND harness = e.harness AND machine = here;
        WHEN 'binding cleared' THEN
            DELETE FROM threads WHERE session = s.id AND harness = e.harness AND machine = here;
        WHEN 'binding saved' THEN
            IF was_reset THEN
                INSERT INTO cleanups (key, machine, harness, binding, is_delete)
                VALUES (s.key, here, e.harness, e.value, false);
            ELSE
                INSERT INTO threads (session, harness, machine, uncertain, binding)
                VALUES (s.id, e.harness, here, true, e.value)
                ON CONFLICT (session, harness, machine) DO UPDATE
                SET uncertain = true, binding = e.value;
            END IF;
        WHEN 'thread retired' THEN
            PERFORM retire_threads(s, e.harness, here, false);
        WHEN 'workspace seen' THEN
            UPDATE sessions SET machines = including(machines, here),
                workspace_files = CASE WHEN was_reset THEN workspace_files ELSE e.value END
            WHERE id = s.id;
        END CASE;

        INSERT INTO entries (
            session, generation, turn, created, event, first_text_event, kind, data, text,
            image_types, image_data, tokens, only_for, through
        ) VALUES (
            s.id, t.generation, t.id, now(), e.event, e.first_text_event, e.kind, e.data, e.text,
            e.image_types, e.image_data, e.tokens, e.only_for, e.through
        ) RETURNING id INTO added;
        IF e.text <> '' THEN
            INSERT INTO unindexed VALUES (s.id, t.id, added);
        END IF;
    END LOOP;
    IF events <> '{}' THEN
        PERFORM add_audit(events, t.run);
    END IF;
    IF charges <> '{}' THEN
        PERFORM add_charges(t.token, t.agent, charges);
    END IF;
    RETURN history_cursor;
END $$;

-- `old_threads` is JSON: a list of harness, cursor, uncertainty and binding.
CREATE FUNCTION begin_turn(
    held holder, new new_turn, new_entries new_entry[], charges charge[], events audit_event[],
    OUT turn bigint, OUT history_cursor bigint, OUT old_threads text, OUT has_cleanups boolean
) LANGUAGE plpgsql AS $$
DECLARE
    s sessions := lock_session(held);
    t turns;
    announced unstored_turns;
BEGIN
    IF new.id_may_be_taken THEN
        PERFORM pg_advisory_xact_lock(hashtextextended('tackroom run ' || new.run, 0));
    END IF;
    -- A host waits for this lock before it reports the turn as abandoned.
    SELECT * INTO announced FROM unstored_turns WHERE run = new.run AND host = held.host FOR UPDATE;
    IF new.id_may_be_taken AND EXISTS (SELECT FROM turns WHERE run = new.run)
        OR announced.error IS NULL AND announced.until <= clock_timestamp()
    THEN
        RAISE 'the turn was given up' USING ERRCODE = 'TR002';
    END IF;

    turn := nextval('turns_id_seq');
    IF s.id IS NULL THEN
        INSERT INTO sessions (key, owner, turns, last_turn, agent, workspace, created, expires)
        VALUES (held.key, new.owner, 1, turn, new.agent, new.workspace, now(), new.expires)
        RETURNING * INTO s;
    ELSE
        UPDATE turns SET status = 'interrupted' WHERE id = s.last_turn AND status = 'running';
        UPDATE sessions SET turns = turns + 1, last_turn = turn, agent = new.agent,
            workspace = new.workspace, expires = new.expires
        WHERE id = s.id;
    END IF;
    INSERT INTO turns (id, session, generation, epoch, run, token, agent, model, harness, started)
    VALUES (
        turn, s.id, s.generation, held.epoch, new.run, new.token, new.agent, new.model, new.harness,
        now()
    ) RETURNING * INTO t;

    -- The concatenation keeps the index on `machine` from being used.
    SELECT
        json_agg(json_build_array(harness, cursor, uncertain, binding)),
        EXISTS (SELECT FROM cleanups c WHERE c.key = held.key AND c.machine || '' = held.machine)
    INTO old_threads, has_cleanups
    FROM threads WHERE session = s.id AND machine = held.machine;
    history_cursor := add_entries(s, t, held.machine, new_entries, charges, events);
END $$;

-- It says whether the session has been reset since the turn began. Unless it has, `releases` ends
-- the lease too.
CREATE FUNCTION append_entries(
    held holder, to_turn bigint, new_entries new_entry[], charges charge[], events audit_event[],
    ending turn_end, releases boolean, OUT was_reset boolean
) LANGUAGE plpgsql AS $$
DECLARE
    s sessions := lock_session(held);
    t turns;
BEGIN
    SELECT * INTO t FROM turns WHERE id = to_turn;
    IF (t.session = s.id) IS NOT TRUE THEN
        RAISE 'the session was deleted' USING ERRCODE = 'TR001';
    END IF;
    was_reset := t.generation < s.generation;
    IF ending.status IS NOT NULL THEN
        UPDATE turns SET status = ending.status, ended = now(), last_event = ending.last_event,
            error = ending.error, usage = ending.usage, attempts = ending.attempts
        WHERE id = t.id;
    END IF;
    PERFORM add_entries(s, t, held.machine, new_entries, charges, events);
    IF releases AND NOT was_reset THEN
        PERFORM release_lease(held);
    END IF;
END $$;

CREATE FUNCTION save_file(held holder, name text, content bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s sessions := lock_session(held);
BEGIN
    IF s.id IS NULL THEN
        RAISE 'the session was deleted' USING ERRCODE = 'TR001';
    END IF;
    INSERT INTO files AS f VALUES (s.id, name, content, ARRAY[held.machine])
    ON CONFLICT ON CONSTRAINT files_pkey DO UPDATE SET machines = including(f.machines, held.machine);
END $$;

-- The latest summary that `reader` reads, its repairs, and then the messages, the newest first. The
-- last message is the first that does not fit the budget.
CREATE FUNCTION read_history(t turns, reader text, after bigint, last bigint, budget bigint)
RETURNS SETOF entries LANGUAGE plpgsql STABLE AS $$
DECLARE
    e entries;
BEGIN
    SELECT * INTO e FROM entries WHERE session = t.session AND generation = t.generation
    AND kind = 'summary' AND coalesce(only_for, reader) = reader ORDER BY id DESC LIMIT 1;
    IF after < e.through THEN
        after := e.through;
        RETURN NEXT e;
    END IF;
    RETURN QUERY SELECT * FROM entries WHERE session = t.session AND generation = t.generation
    AND kind = 'repair' AND only_for = reader ORDER BY id;
    FOR e IN
        SELECT * FROM entries WHERE session = t.session AND generation = t.generation
        AND id > after AND id <= last AND kind = 'message' ORDER BY id DESC
    LOOP
        RETURN NEXT e;
        budget := budget - e.tokens;
        EXIT WHEN budget < 0;
    END LOOP;
END $$;

CREATE FUNCTION reset_session(wanted text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    s sessions;
BEGIN
    UPDATE sessions SET generation = generation + 1, turns = 0, workspace_files = NULL
    WHERE key = wanted RETURNING * INTO s;
    PERFORM retire_threads(s, NULL, NULL, false);
    RETURN s.id IS NOT NULL;
END $$;

CREATE FUNCTION delete_session(wanted text, here text, events audit_event[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    s sessions;
BEGIN
    SELECT * INTO s FROM sessions WHERE key = wanted FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM add_audit(events, NULL);
    UPDATE cleanups SET is_delete = true WHERE key = wanted;
    PERFORM retire_threads(s, NULL, NULL, true);
    INSERT INTO cleanups (key, machine, is_delete, is_awaited)
    SELECT wanted, machine, true, bool_or(has_copy) FROM (
        SELECT unnest(machines) AS machine, true AS has_copy FROM files WHERE session = s.id
        UNION ALL SELECT unnest(s.machines || here), false
    ) holders GROUP BY machine;
    DELETE FROM unstored_turns WHERE key = wanted AND error IS NOT NULL;
    UPDATE sessions SET key = NULL, owner = NULL, agent = '', chosen_model = NULL, workspace = NULL,
        expires = NULL, workspace_files = NULL
    WHERE id = s.id;
    RETURN true;
END $$;

CREATE FUNCTION finish_cleanup(done bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    of_session bigint;
    of_harness text;
    on_machine text;
BEGIN
    SELECT s.id, c.harness, c.machine INTO of_session, of_harness, on_machine
    FROM cleanups c JOIN sessions s USING (key) WHERE c.id = done FOR NO KEY UPDATE OF s;
    UPDATE threads SET uncertain = true
    WHERE session = of_session AND harness = of_harness AND machine = on_machine;
    DELETE FROM cleanups WHERE id = done;
END $$;

-- Erases some rows of deleted sessions, and says whether there were any such sessions.
CREATE FUNCTION erase_some() RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    deleted bigint[] := ARRAY(SELECT id FROM sessions WHERE key IS NULL ORDER BY id LIMIT 64 FOR UPDATE);
BEGIN
    -- This waits for a host that is indexing these messages, so the next statement sees its rows.
    DELETE FROM unindexed WHERE session = ANY (deleted);
    DELETE FROM search_index WHERE session = ANY (deleted);
    DELETE FROM entries
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM entries WHERE session = ANY (deleted) LIMIT 5000));
    IF NOT EXISTS (SELECT FROM entries WHERE session = ANY (deleted)) THEN
        DELETE FROM files WHERE session = ANY (deleted);
        DELETE FROM turns WHERE session = ANY (deleted);
        DELETE FROM sessions WHERE id = ANY (deleted);
    END IF;
    RETURN deleted <> '{}';
END $$;

-- Gives the key's row, and puts `new` in its place if it was `expected`. Absence is a row of nulls.
CREATE FUNCTION swap_key(wanted bytea, expected idempotency_keys, new idempotency_keys)
RETURNS SETOF idempotency_keys LANGUAGE plpgsql AS $$
DECLARE
    current idempotency_keys;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('tackroom key ' || encode(wanted, 'hex'), 0));
    SELECT * INTO current FROM idempotency_keys WHERE key = wanted AND expires > clock_timestamp();
    IF FOUND THEN
        RETURN NEXT current;
    END IF;
    IF current.key IS NULL AND expected.key IS NULL OR current = expected THEN
        DELETE FROM idempotency_keys WHERE key = wanted;
        INSERT INTO idempotency_keys SELECT (new).* WHERE new.key IS NOT NULL;
    END IF;
END $$;
