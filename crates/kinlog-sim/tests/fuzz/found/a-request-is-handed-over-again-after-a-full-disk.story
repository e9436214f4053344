# b's disk is full when the replica hands it c's request. It must get the request again once it has room.
story seed=1 readd-size=256 from-join=0 delay-ms=5 format=2 peers=3 members=2 admins=1 replicas=1
a invites 1
a hands-all-to d
a hands-all-to b
a is-killed
c is-alone-with d
c joins-through d
b has-room-for 0
d is-reconnected
b dials d
a waits 3000
a never-returns
