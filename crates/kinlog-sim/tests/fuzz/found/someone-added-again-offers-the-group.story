# e is out at the moment when it would offer the group to g. Once it is a member again it must.
story seed=35888 peers=7 members=6 admins=1 replicas=3 readd-size=256 from-join=1 delay-ms=0
e dials b
g dials e
a add g
a exclude e
a add-admin e
a never-returns
f never-returns
d never-returns
c never-returns
b never-returns
