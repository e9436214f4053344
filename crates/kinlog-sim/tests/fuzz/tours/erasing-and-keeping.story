# A phone keeps a day, and then everything. Messages are erased, and a compaction is cut short.
history seed=3 peers=2 members=2 admins=1 replicas=1 fan-out=0 from-join=0 retention-hours=0
a publishes 3
b publishes 1
b publishes 1
a gathers
b erases 0
b meets a
a erases 3
a gathers
b reads-events 2
b keeps-hours 24
b publishes 1
a waits-minutes 1500
b compacts
b dies-compacting 1
b compacts
b rebuilds
b keeps-hours 0
b meets c
a gathers
