"""Runs librdkafka's mock cluster. Each line on stdin starts an empty one, and prints its brokers.

The arguments are the path of the library and the names of the topics.
"""
import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor

BROKERS = 3
PRODUCER = 0
AHEAD = 8

kafka = ctypes.CDLL(sys.argv[1])
for name in ("rd_kafka_conf_new", "rd_kafka_new", "rd_kafka_mock_cluster_new"):
    getattr(kafka, name).restype = ctypes.c_void_p
kafka.rd_kafka_mock_cluster_bootstraps.restype = ctypes.c_char_p

error = ctypes.create_string_buffer(512)
settings = ctypes.c_void_p(kafka.rd_kafka_conf_new())
kafka.rd_kafka_conf_set(settings, b"log_level", b"0", error, len(error))
handle = ctypes.c_void_p(kafka.rd_kafka_new(PRODUCER, settings, error, len(error)))


def start_cluster():
    cluster = ctypes.c_void_p(kafka.rd_kafka_mock_cluster_new(handle, BROKERS))
    kafka.rd_kafka_mock_group_initial_rebalance_delay_ms(cluster, 5)
    for topic in sys.argv[2:]:
        # A partition on each broker: kafkajs fetches no more from one while it works on its record.
        kafka.rd_kafka_mock_topic_create(cluster, topic.encode(), BROKERS, 1)
    return kafka.rd_kafka_mock_cluster_bootstraps(cluster).decode()


# The mock at times sleeps for a second before it makes a topic, so clusters are started ahead.
pool = ThreadPoolExecutor(AHEAD)
clusters = [pool.submit(start_cluster) for _ in range(AHEAD)]
for _ in sys.stdin:
    print(clusters.pop(0).result(), flush=True)
    clusters.append(pool.submit(start_cluster))
