# A clock jumps by a year and comes back. A backup is restored, and the retention is changed and turned off.
history seed=2 peers=3 members=3 admins=1 replicas=0 fan-out=0 from-join=1 retention-hours=288
a publishes 1
c backs-up
a gathers
b has-its-clock-ahead 576000
a gathers
a waits-minutes 60
b has-its-clock-ahead 0
c restores
a gathers
a sets-retention-hours 48
a publishes 1
a sets-retention-hours 0
a waits-minutes 1
a publishes 1
a gathers
