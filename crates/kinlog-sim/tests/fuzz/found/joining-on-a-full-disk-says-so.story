# The group does not fit on d's disk. The call must say that, and not that d has no seat. Once there is
# room it must succeed at once.
story seed=79 peers=4 members=3 admins=1 replicas=1 readd-size=256 from-join=0 delay-ms=50 discovery=1 format=2 wary=1
a invites 1
d has-room-for 2741
d joins-through b
d retries
