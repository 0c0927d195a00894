-- What every script starts with. `args` is its JSON argument; binary values follow in ARGV.

local args = cjson.decode(ARGV[1])
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function number_at(key, field)
  return tonumber(call('HGET', key, field)) or 0
end

local function append(list, value, second)
  local length = #list
  list[length + 1], list[length + 2] = value, second
end

-- Lua and Redis format any number as a float, which costs more than most commands.
local function digits(number)
  return string.format('%d', number)
end

-- One command over a list of any length; Lua unpacks only some 8,000 values at once.
local function call_many(command, key, values)
  for first = 1, #values, 2000 do
    call(command, key, unpack(values, first, math.min(first + 1999, #values)))
  end
end

-- The same for a command that answers with a list, such as HMGET.
local function read_many(command, key, values)
  local found = {}
  for first = 1, #values, 2000 do
    local answers = call(command, key, unpack(values, first, math.min(first + 1999, #values)))
    for i = 1, #answers do found[first + i - 1] = answers[i] end
  end
  return found
end

local function set_fields(key, fields)
  for field, value in pairs(fields) do
    if value == cjson.null then call('HDEL', key, field) else call('HSET', key, field, value) end
  end
end

-- Counters, and the writes given to `later`, change once per script, however many events it handles.
local increments, deferred = {}, {HDEL = {}, ZADD = {}}

local function later(command, key, value, second)
  local values = deferred[command][key] or {}
  deferred[command][key] = values
  append(values, value, second)
end

local function count(key, field, amount)
  local fields = increments[key] or {}
  increments[key] = fields
  fields[field] = (fields[field] or 0) + amount
end

local function write_deferred()
  for key, fields in pairs(increments) do
    for field, amount in pairs(fields) do
      if amount ~= 0 then call('HINCRBY', key, field, amount) end
    end
  end
  for command, by_key in pairs(deferred) do
    for key, values in pairs(by_key) do call_many(command, key, values) end
  end
  increments, deferred = {}, {HDEL = {}, ZADD = {}}
end
