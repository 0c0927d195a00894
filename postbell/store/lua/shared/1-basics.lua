-- What every script starts with. `args` is its JSON argument; binary values follow in ARGV.

local args = cjson.decode(ARGV[1])
local call = redis.call
local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)

local function number_at(key, field)
  return tonumber(call('HGET', key, field)) or 0
end

local function append(list, ...)
  for _, value in ipairs({...}) do list[#list + 1] = value end
end

-- One command over a list of any length; Lua unpacks only some 8,000 values at once.
local function call_many(command, key, values)
  for first = 1, #values, 2000 do
    call(command, key, unpack(values, first, math.min(first + 1999, #values)))
  end
end

local function set_fields(key, fields)
  for field, value in pairs(fields) do
    if value == cjson.null then call('HDEL', key, field) else call('HSET', key, field, value) end
  end
end

-- Counters change once per script, however many events it handles.
local increments = {}

local function count(key, field, amount)
  local fields = increments[key] or {}
  increments[key] = fields
  fields[field] = (fields[field] or 0) + amount
end

local function write_counts()
  for key, fields in pairs(increments) do
    for field, amount in pairs(fields) do
      if amount ~= 0 then call('HINCRBY', key, field, amount) end
    end
  end
  increments = {}
end
