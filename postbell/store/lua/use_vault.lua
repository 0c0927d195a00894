-- Read or write a vault entry, and record that this source uses it.
-- Args: entry, source, value (absent: only read).
-- Result: `value`; nothing if there is no such entry.

if args.value then call('HSET', K.VAULT, args.entry, args.value) end
local value = call('HGET', K.VAULT, args.entry)
if not value then return end
call('SADD', K.VAULT_USERS .. args.entry, args.source)
call('SADD', K.VAULT_ENTRIES .. args.source, args.entry)
return {value = value}
