-- Takes locks of any kind for callers who keep to the queue, in order of arrival.
--   KEYS: the lock, the lease key, the permits and the queue, per operation
--   ARGV: the deadline; then per operation the field, the mode, the lease in ms, its
--         `Queueing`, the field of the writer that is taking this read hold or '', and the stem
-- Usually granted, with the token `base + index`. Otherwise the code is the ms until it may be worth
-- asking again; or NO_TTL; or, if the lock is free for the first in the queue and that is of the same
-- client, WITH_NUMBER less that one's owner number.

local function in_band(queue, band, before, limit)
  return call('ZRANGE', queue, int(band), '(' .. int(band + before), 'BYSCORE', 'LIMIT', 0, limit, 'WITHSCORES')
end

-- If those ahead leave none of the `free` seats: the ms until one's place lapses, and the field
-- and band of the first.
local function wait_in_queue(queue, field, band, free, size)
  if call('EXISTS', queue) == 0 then return nil end
  local lapsed = in_band(queue, DEADLINES, clock_ms() + 1, MOST_CLEARED)
  for i = 1, #lapsed, 2 do leave(queue, string.sub(lapsed[i], 2)) end

  local place = score(queue, field)
  local earliest, ahead = place and place % BAND or BAND, nil
  local first_came, first, first_band = BAND, nil, nil
  for _, other in ipairs({ PERMITS, READERS, SOLE }) do
    local waiter = in_band(queue, other, BAND, 1)
    if waiter[1] and waiter[2] - other < first_came then
      first_came, first, first_band = waiter[2] - other, waiter[1], other
    end
    if other == PERMITS and band == PERMITS then
      -- This band comes first, so ranks count within it. Nobody passes the first waiter by giving a
      -- larger size, which would starve it.
      local first_size = waiter[1] and score(queue, '#' .. waiter[1])
      if first_size then free = math.max(free - math.max(size - (first_size - SIZES), 0), 1) end
      waiter = call('ZRANGE', queue, int(free - 1), int(free - 1), 'WITHSCORES')
    elseif other == READERS and band == READERS then
      waiter = {}
    end
    if waiter[1] and waiter[2] - other < earliest then earliest, ahead = waiter[2] - other, waiter[1] end
  end
  return ahead and math.max((score(queue, '@' .. ahead) or 0) - clock_ms(), 0), first, first_band
end

-- Drops a semaphore's dead holders. Gives the ms until the next may die.
local function free_dead_permits(key, stem, permits, taken)
  if not call('ZRANGE', permits, taken - 1, taken - 1)[1] then
    local fields = call('HGETALL', key)
    for i = 1, #fields, 2 do
      if is_holder(fields[i], fields[i + 1]) then call('ZADD', permits, 'NX', UNLISTED, fields[i]) end
    end
    extend(permits, call('PTTL', key))
  end
  for _ = 1, MOST_CLEARED do
    local field, ends = unpack(call('ZRANGE', permits, 0, 0, 'WITHSCORES'))
    if not field then return call('PTTL', key) end
    if ends - clock_ms() >= 1 then return math.floor(ends - clock_ms()) end
    local count = call('HGET', key, field)
    local left = count and lease_left(key, stem, permits, field, count) or 0
    if left > 0 then
      call('ZADD', permits, string.format('%.1f', clock_ms() + left + ends % 1), field)
    else
      remove(key, permits, field)
    end
  end
  return 0
end

-- How many seats the holders leave for a caller, and if none, the ms until that may change.
local function free_seats(key, stem, permits, mode, size)
  if call('EXISTS', key) == 0 then return size or 1 end
  local ttl, held = call('PTTL', key), on_hash('HGET', key, 'mode')
  if ttl == NO_TTL then return 0, NO_TTL end
  if size and size_in(held) then
    local taken = call('HLEN', key) - 1
    if taken < size then return size - taken end
    local wait = free_dead_permits(key, stem, permits, taken)
    taken = call('HLEN', key) - 1
    if taken == 0 then call('DEL', key) end
    return size - taken, wait
  end
  if size or held ~= 'read' then return 0, ttl end
  if mode == 'read' then return 1 end
  local wait = settle(key, stem, permits)
  return wait == 0 and 1 or 0, wait
end

-- The code of a refusal, or nil if the caller may enter.
local function refusal(key, stem, permits, queue, field, mode, band, queueing)
  local free, wait = free_seats(key, stem, permits, mode, size_in(mode))
  if free <= 0 then return wait end
  if queueing == PASSES then return nil end
  local wait, first, first_band = wait_in_queue(queue, field, band, free, size_in(mode))
  if not wait then return nil end
  -- A release wakes a client's oldest waiter, and another may have taken its place sooner.
  local client, owner = string.match(first, '^([^:]*:)(%d+)')
  local own = client and string.sub(field, 1, #client) == client
  if own and (first_band == band or call('EXISTS', key) == 0) then return WITH_NUMBER - owner end
  return wait
end

local count, last_granted = (#ARGV - 1) / 6, nil

for i = 1, count do
  local key, lease_key, permits, queue = unpack(KEYS, 4 * i - 3, 4 * i)
  local field, mode, lease, queueing, writer, stem = unpack(ARGV, 6 * i - 4, 6 * i + 1)
  if call('EXISTS', key, queue) == 0 then
    create(key, lease_key, permits, field, mode, '1', lease)
    last_granted = i
  else
    queueing = tonumber(queueing)
    local band = permits ~= key and PERMITS or mode == 'read' and READERS or SOLE
    local inside = on_hash('HEXISTS', key, field) == 1
      or writer ~= '' and on_hash('HEXISTS', key, writer) == 1
    local code = not inside and refusal(key, stem, permits, queue, field, mode, band, queueing)
    if code then
      if queueing ~= STAYS_OUT and code ~= NO_TTL then
        call('ZADD', queue, 'NX', int(band + now + i), field)
        call('ZADD', queue, int(DEADLINES + clock_ms() + PLACE_TTL_MS), '@' .. field)
        if band == PERMITS then call('ZADD', queue, int(SIZES + size_in(mode)), '#' .. field) end
        call('PEXPIRE', queue, PLACE_TTL_MS)
      end
      report(i, code)
    else
      admit(key, lease_key, permits, field, mode, '1', lease)
      leave(queue, field)
      last_granted = i
    end
  end
end

if last_granted then reply[2] = advance_counters(4 * count + 1, now, last_granted) end
