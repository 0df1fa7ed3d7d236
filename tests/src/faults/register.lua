-- A counter that refuses any token below the highest that it has seen.
-- KEYS: the counter, its log of accepted writes, the count of refused writes.
-- ARGV: the token, and the value to write; without a value, this is a read.
-- Returns the value, or nil for a stale token.
local token, value = ARGV[1], ARGV[2]
if tonumber(token) < tonumber(redis.call('hget', KEYS[1], 'fence') or 0) then
  if value then redis.call('incr', KEYS[3]) end
  return nil
end
redis.call('hset', KEYS[1], 'fence', token)
if value then
  redis.call('hset', KEYS[1], 'value', value)
  redis.call('rpush', KEYS[2], token, value)
end
return redis.call('hget', KEYS[1], 'value') or 0
