-- SQLite's name for the database's clock, which every replica shares.
CREATE FUNCTION unixepoch() RETURNS BIGINT LANGUAGE SQL
AS 'SELECT CAST(floor(extract(epoch FROM clock_timestamp())) AS BIGINT)';

-- Every replica hears of each case that changes, and of each that becomes the panel's turn.
CREATE FUNCTION announce() RETURNS TRIGGER LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('changed', NEW.id);
    IF NEW.ending IS NULL AND NEW.due = 0 THEN
        PERFORM pg_notify('due', NEW.id);
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER announce AFTER INSERT OR UPDATE OF steps ON cases
FOR EACH ROW EXECUTE FUNCTION announce();
