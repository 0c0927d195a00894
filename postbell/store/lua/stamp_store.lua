-- Set the store's fields that have no value yet. As a script, it works in a full Redis too.
-- Args: stamps.

for field, value in pairs(args.stamps) do call('HSETNX', K.STORE, field, value) end
