# The message arrives while its key is lost, and the consumer acknowledges later events. Once the file is back, it must get the message.
story seed=1 peers=3 members=2 admins=1 replicas=0 readd-size=256 from-join=0 delay-ms=0 format=2
b heals
b hands-all-to a
b backs-up
b loses-its-keys
a publish
a hands-all-to b
b rotate
b rotate
b rotate
b restores-its-keys
