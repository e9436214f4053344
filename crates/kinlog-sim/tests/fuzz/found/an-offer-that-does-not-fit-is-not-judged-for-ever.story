# c's disk fills while it is being linked, with an offer waiting. Storing its acceptance fails, and the
# reload makes the offers due to be judged again. The node must not go round for ever within one turn.
story seed=162 peers=4 members=2 admins=1 replicas=0 readd-size=1 from-join=0 delay-ms=5 format=2 accounts=1 wary=2
b dials a
c dials a
d dials a
a add-card d
c has-room-for 3343
c links-to a
