# One member is excluded, and another is away for 42 days while the rest talk.
history seed=1 peers=5 members=4 admins=2 replicas=0 fan-out=2 from-join=0 retention-hours=96
a publishes 1
a gathers
a waits-minutes 2880
a admits e
a gathers
d publishes 1
d meets b
a excludes d
a gathers
b erases-withdrawn
a idles
c goes-away
b publishes 1
a gathers
a waits-minutes 11600
b is-robbed
a waits-minutes 48900
d is-robbed
c is-robbed
a publishes 1
a is-robbed
c returns
a hands-all-to c
a gathers
