# At the end each member has two links to the replica g for a moment. A request that goes out on the one
# that is then closed must not count as sent on the one that stays.
story seed=1356 peers=6 members=3 admins=3 replicas=2 readd-size=256 from-join=0 delay-ms=50 discovery=0 low-power=0 format=2 accounts=2 wary=0 rest-s=2
c dials a
f dials d
f links-to b
a waits 200
b remove-device f
b publish
a invites-readers 1
a hands-all-to c
a hands-all-to g
e is-alone-with g
e joins-through g
a waits 700
a waits 400
c add-card d
c hands-all-to d
d never-returns
c never-returns
