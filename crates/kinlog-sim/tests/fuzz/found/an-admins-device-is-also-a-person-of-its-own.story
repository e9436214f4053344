# e is both a device of a, who is an admin, and a person of its own. Removing it from the one must not be refused for the other.
story seed=9541 peers=5 members=3 admins=2 replicas=0 readd-size=256 from-join=1 delay-ms=50 discovery=0 low-power=0 format=2 accounts=1 wary=0 rest-s=2
b dials a
d dials a
b add-admin d
b add e
e links-to a
a dies-after-entries 2
a unlinks e
a restarts
