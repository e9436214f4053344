# A node got the stub of the second message, and then that of the first, which no compaction removed.
history seed=4 peers=5 members=4 admins=1 replicas=0 fan-out=2 from-join=0 retention-hours=720
c publishes 1
d meets c
c publishes 1
a waits-minutes 71976
