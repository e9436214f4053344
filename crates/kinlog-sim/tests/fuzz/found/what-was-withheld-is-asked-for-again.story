# e asks for a's message just as it leaves, and so gets an empty answer. Once it is a member again it
# must ask afresh, on the same link.
story seed=23084 peers=5 members=4 admins=1 replicas=0 readd-size=256 from-join=0 delay-ms=5
e dials a
a add e
a waits 200
a publish
e leave
a waits 700
a add-admin e
c never-returns
b never-returns
d never-returns
