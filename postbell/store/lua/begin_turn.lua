-- Take a job's lease, if it is free and the job may run.
-- Args: lease, lease_ms, queue (the wake-up's, or "push" if there was none), account (sources only),
--   home (this worker, if the source keeps a connection), passed (the wake-up is from its own queue).
-- Result: `job` (its fields), `cursor`, `receipts` and `routes_revision`; nothing if refused.
--   For a push, `job` also has `poll_due_in_ms` if a poll is scheduled, as the lease takes its place.
--   Or `pass_to`: the worker that has the source's connection, and should get the wake-up.

local kind, name = args.lease.kind, args.lease.name
local key = job_key(kind, name)
local is_push = args.queue == 'push'
local home = call('HGET', key, 'home')
local passed_at = home and tonumber(call('ZSCORE', K.PASSED .. home, name))
if args.passed and not (passed_at and home == args.home) then return end

local function belongs_elsewhere()
  if args.queue ~= 'poll' or not args.home or not home or home == args.home then return false end
  if not is_alive(home) then return false end
  return now - (passed_at or now) < HOME_WAIT_MS or has_old_wakeups(K.PASSED .. args.home)
end

if is_push then
  -- A push tries again by itself and asks for no poll. It calls no service, so no hold applies.
  local state, removed, paused = unpack(call('HMGET', key, 'state', 'removed', 'paused'))
  if not state or state == 'paused' or removed or paused then return end
  if call('EXISTS', lease_key(kind, name)) == 1 then return end
else
  stop_waiting(kind, name)
  if passed_at then call('ZREM', K.PASSED .. home, name) end
  if not may_start(kind, name) then return end
end
if args.queue == 'poll' and call('HGET', key, 'slow') then return send_wakeup(kind, name) end

if belongs_elsewhere() then
  await_home(name, home, passed_at)
  return {pass_to = not passed_at and home or nil}
end
if args.home and args.home ~= home then
  call('HSET', key, 'home', args.home)
  call('SREM', K.MOVED .. args.home, name)
  if home then
    call('SADD', K.MOVED .. home, name)
    call('PEXPIRE', K.MOVED .. home, 60000)
  end
end

local due = is_push and call('ZSCORE', K.DUE .. kind, name)
extend(args.lease)
call('HINCRBY', key, 'turns', 1)
local fields, job = call('HGETALL', key), {}
for i = 1, #fields, 2 do
  if not string.find(fields[i], '^cursor:') then job[fields[i]] = fields[i + 1] end
end
if due then job.poll_due_in_ms = tostring(math.max(due - now, 0)) end
call('HDEL', key, 'again', 'probe_now')
if kind == 'sink' then return {job = job} end

call('HDEL', K.PAUSED, name)
return {
  job = job,
  cursor = call('HGET', key, 'cursor:' .. args.account) or '',
  receipts = call('SRANDMEMBER', K.ACCEPTED .. args.account .. ':' .. name, args.most_receipts),
  routes_revision = number_at(K.STORE, 'routes_revision'),
}
