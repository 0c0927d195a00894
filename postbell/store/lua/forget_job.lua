-- Delete a removed job's state, and end any turn that it has. A sink's queue must be empty by now.
-- Args: kind, name.

local kind, name = args.kind, args.name
local job = job_key(kind, name)
if not call('HGET', job, 'removed') then return end
if kind == 'sink' then
  call('UNLINK', K.FLOWS .. name, K.TYPES .. name, K.BATCHES .. name, K.BATCH_TIMES .. name)
else
  for _, field in ipairs(call('HKEYS', job)) do
    local account = string.match(field, '^cursor:(.*)')
    if account then
      call('UNLINK', K.SNAPSHOTS .. account .. ':' .. name, K.ACCEPTED .. account .. ':' .. name)
    end
  end
  for _, entry in ipairs(call('SMEMBERS', K.VAULT_ENTRIES .. name)) do
    call('SREM', K.VAULT_USERS .. entry, name)
    if call('EXISTS', K.VAULT_USERS .. entry) == 0 then call('HDEL', K.VAULT, entry) end
  end
  call('UNLINK', K.VAULT_ENTRIES .. name, known_key(name, 0), known_key(name, -1))
  for _, sink in ipairs(call('SMEMBERS', K.NAMES .. 'sink')) do
    call('HDEL', K.FLOWS .. sink, 'new:' .. name, 'backfill:' .. name)
  end
end
call('UNLINK', job, lease_key(kind, name))
call('SREM', K.NAMES .. kind, name)
