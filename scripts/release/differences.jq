# Prints a line for each way in which the JSON in $new breaks a promise of the JSON in $old. Objects
# may gain fields. Arrays must keep their length and order, and other values must be equal.
# The strings in the fields that $inexact lists, separated by spaces, may differ.

def is_inexact($path): any($path[]; IN($inexact | split(" ")[]));

def differences($path; $was; $is):
  def report($what): "at \($path | tojson): \($what)";
  def changed: report("was \($was | tojson), is \($is | tojson)");

  if ($was | type) != ($is | type) then changed
  elif ($was | type) == "object" then
    ($was | keys[]) as $key
    | if $is | has($key) then differences($path + [$key]; $was[$key]; $is[$key])
      else report("the field \($key) is gone")
      end
  elif ($was | type) == "array" then
    if ($was | length) == ($is | length) then
      ($was | keys[]) as $index | differences($path + [$index]; $was[$index]; $is[$index])
    else report("had \($was | length) items, has \($is | length)")
    end
  elif $was == $is or (($was | type) == "string" and is_inexact($path)) then empty
  else changed
  end;

differences([]; $old; $new)
