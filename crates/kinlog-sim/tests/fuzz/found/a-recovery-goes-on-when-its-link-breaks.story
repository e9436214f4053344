# What d has proved holds on one link, so it must prove it again on the next.
story seed=19386 peers=4 members=2 admins=2 replicas=0 readd-size=256 from-join=0 delay-ms=150 discovery=1 low-power=0 format=1 accounts=1 wary=2 rest-s=2
c dials a
d dials c
b has-lossy-links 30
a upgrade
a waits 400
a hands-all-to b
d recovers a
