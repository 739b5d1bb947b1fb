-- The entries through which stream DDL reaches the service role's half; see 1_roles.sql.

CREATE OR REPLACE FUNCTION freshet_internal.has_query(relation regclass, draft regclass) RETURNS boolean
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(relation), freshet_internal.check_owner(draft);
    SELECT freshet_private.has_query(relation, draft);
END;

CREATE OR REPLACE FUNCTION freshet_internal.register(target regclass, draft regclass, typed_query text, options jsonb) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target), freshet_internal.check_owner(draft);
    SELECT freshet_private.register(target, draft, typed_query, freshet_internal.session_settings(), options);
END;

CREATE OR REPLACE FUNCTION freshet_internal.configure(target regclass, options jsonb, suspend boolean) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT freshet_private.configure(target, options, suspend);
END;

CREATE OR REPLACE FUNCTION freshet_internal.reset(target regclass) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target);
    SELECT freshet_private.reset(target);
END;

CREATE OR REPLACE FUNCTION freshet_internal.unregister(targets regclass[], cascade boolean) RETURNS void
BEGIN ATOMIC
    SELECT freshet_internal.check_owner(target) FROM unnest(targets) target;
    SELECT freshet_internal.drop_publications(freshet_private.unregister(targets, cascade));
END;
