# Counts a document's records by their tag.
require "json"

puts JSON.parse(File.read(ARGV[0])).group_by { |record| record["tag"] }.size
