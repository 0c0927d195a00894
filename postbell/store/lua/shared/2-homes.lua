-- A source's home is the worker that polled it last, and keeps its connection. Its polls are passed
-- to that worker's own queue. One that has waited there for a second may go to a worker that is free.

local HOME_WAIT_MS = 1000
local HOMES = K.LEASE .. 'homes' -- zset: worker -> the end of its lease

-- The polls that were passed to a worker and have not begun: a zset of source -> when.
local function passed_to(home)
  return K.WAITING .. 'home:' .. home
end

-- The sources that a worker has lost to others: a set.
local function moved_from(home)
  return K.WAITING .. 'moved:' .. home
end

local function is_alive(home)
  return (tonumber(call('ZSCORE', HOMES, home)) or 0) > now
end

-- A free worker takes a wake-up within milliseconds, so only an older one shows a lack of slots.
local function has_old_wakeups(key)
  return call('ZCOUNT', key, '-inf', now - 250) > 0
end

-- The source stays due, since its home may be busy or dead, and the broker may lose the wake-up.
local function await_home(name, home, passed_at)
  local since = passed_at or now
  call('ZADD', passed_to(home), since, name)
  call('PEXPIRE', passed_to(home), 60000)
  call('ZADD', K.DUE .. 'source', now + math.min(math.max(now - since, HOME_WAIT_MS), 5000), name)
end
