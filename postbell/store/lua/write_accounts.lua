-- Add, replace or remove accounts: all of them or none.
-- Args: writes (see `Write` in accounts.py).
-- Result: `overtaken`, a name whose account is not the expected one; else `clashes`, each a name
--   with the URL that is taken, or with '' if the name is a config file's.

local NO_PUSH = {'', 0, {}, {}}

local function read_push(text)
  local _, connections, listeners, paths = unpack(text and text ~= '' and cjson.decode(text) or NO_PUSH)
  return {watched = (connections > 0 or #listeners > 0) and 1 or 0, paths = paths}
end

local taken
local function taken_paths()
  if taken then return taken end
  taken = {}
  for _, manifest in ipairs(call('HVALS', K.NODES)) do
    for _, path in ipairs(cjson.decode(manifest).paths) do taken[path] = true end
  end
  return taken
end

local clashes, written = {}, {}
for _, write in ipairs(args.writes) do written[write.name] = true end
for _, write in ipairs(args.writes) do
  local name = write.name
  local stored = call('HGET', K.ACCOUNTS, name) or ''
  -- A removal takes whatever is there, since JSON cannot quote every damaged record.
  local is_removal = write.sealed == '' and stored ~= ''
  if stored ~= write.expected and not is_removal then return {overtaken = name} end
  local state, removed = unpack(call('HMGET', K.SOURCE .. name, 'state', 'removed'))
  if write.expected == '' and state and not removed then append(clashes, {name, ''}) end
  for _, path in ipairs(read_push(write.push).paths) do
    local owner = call('HGET', K.ACCOUNT_PATHS, path)
    if taken_paths()[path] or (owner and not written[owner]) then append(clashes, {name, path}) end
    taken[path] = true
  end
end
if #clashes > 0 then return {clashes = clashes} end

local function set_or_delete(key, field, value)
  if value == '' then call('HDEL', key, field) else call('HSET', key, field, value) end
end

for _, write in ipairs(args.writes) do
  local old = read_push(call('HGET', K.ACCOUNT_PUSH, write.name))
  call_many('HDEL', K.ACCOUNT_PATHS, old.paths)
  count(K.STORE, 'watched_accounts', -old.watched)
end
for _, write in ipairs(args.writes) do
  local name, job, push = write.name, K.SOURCE .. write.name, read_push(write.push)
  set_or_delete(K.ACCOUNTS, name, write.sealed)
  set_or_delete(K.ACCOUNT_PUSH, name, write.push)
  for _, path in ipairs(push.paths) do call('HSET', K.ACCOUNT_PATHS, path, name) end
  count(K.STORE, 'watched_accounts', push.watched)
  call('DEL', lease_key('source', name)) -- A poll with the old settings can store no more.
  if write.sealed == '' then
    call('HDEL', job, 'paused')
    retire('source', name)
  else
    enrol_source(name)
    set_or_delete(job, 'vault_scope', write.vault_scope)
    call('HDEL', job, 'removed', 'fingerprint')
    if call('HDEL', job, 'failures') == 1 then
      set_fields(job, {state = 'starting', error = cjson.null})
    end
    if not call('HGET', job, 'paused') then make_due('source', name, now) end
  end
  record_change(name)
end
return {clashes = {}}
