-- Note the totals of stored and delivered events once a minute, in a ring of the store's fields.
-- Args: minutes (the ring's size), read (list the ring in place of writing to it).
-- Result, if read: `samples`, each [minute, stored, delivered], oldest first; `current`, the same.

local minute = math.floor(now / 60000)

local function field_of(number)
  return 'sample:' .. digits(number % args.minutes)
end

local function take_sample()
  local delivered = 0
  for _, sink in ipairs(call('SMEMBERS', K.NAMES .. 'sink')) do
    delivered = delivered + number_at(K.SINK .. sink, 'delivered')
  end
  return {minute, number_at(K.STORE, 'last_id'), delivered}
end

local function sample_of(number)
  local sample = cjson.decode(call('HGET', K.STORE, field_of(number)) or '[]')
  return sample[1] == number and sample
end

if args.read then
  local samples = {}
  for number = minute - args.minutes + 1, minute do
    append(samples, sample_of(number) or nil)
  end
  return {samples = samples, current = take_sample()}
end
-- A Redis that lost its data stays empty until a node announces itself.
if not sample_of(minute) and call('EXISTS', K.STORE) == 1 then
  call('HSET', K.STORE, field_of(minute), cjson.encode(take_sample()))
end
