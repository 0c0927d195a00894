-- A source's home is the worker that polled it last, and keeps its connection. Its polls are passed
-- to that worker's own queue. One that has waited there for a second may go to a worker that is free.

local HOME_WAIT_MS = 1000

local function is_alive(home)
  return (tonumber(call('ZSCORE', K.HOMES, home)) or 0) > now
end

-- A free worker takes a wake-up within milliseconds, so only an older one shows a lack of slots.
local function has_old_wakeups(key)
  return call('ZCOUNT', key, '-inf', now - 250) > 0
end

-- The source stays due, since its home may be busy or dead, and the broker may lose the wake-up.
local function await_home(name, home, passed_at)
  local since = passed_at or now
  call('ZADD', K.PASSED .. home, since, name)
  call('PEXPIRE', K.PASSED .. home, 60000)
  call('ZADD', K.DUE .. 'source', now + math.min(math.max(now - since, HOME_WAIT_MS), 5000), name)
end
