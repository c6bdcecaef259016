SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.idem_effects (
    id text NOT NULL,
    fingerprint text,
    fence bigint NOT NULL,
    status integer,
    headers text,
    body bytea,
    written_at timestamp with time zone NOT NULL
);
INSERT INTO public.idem_effects VALUES ('6a564a97359686c34594e2c0b5e633389458aca32e37734ec495379b4b7c4e99', '9e440318375643c99d89c5f6151fd21a9572adef1cab5147decbf848032fa953', 1780315200000066, 201, '{"Content-Type":["text/plain; charset=utf-8"],"Location":["/v1/bookings"]}', '\x626f6f6b656420686f743a20636f6d6d6974746564', '2027-01-01 06:15:56.638047+00');
INSERT INTO public.idem_effects VALUES ('81fd3169ffcc267b2b56501c2f156863a3946e292ac86863fa71df1a24cf6231', '9e440318375643c99d89c5f6151fd21a9572adef1cab5147decbf848032fa953', 1780315200000068, 201, '{"Content-Type":["text/plain; charset=utf-8"],"Location":["/v1/bookings"]}', '\x626f6f6b656420686f743a20636f6d6d697474656420756e6865617264', '2027-01-01 06:15:56.647473+00');
INSERT INTO public.idem_effects VALUES ('b7ef7d7041cdcc4a6fdeb60ab8de2d3301b6c7c5858e3512a1d391a2e205d2e2', '9e440318375643c99d89c5f6151fd21a9572adef1cab5147decbf848032fa953', 1780315200000070, NULL, NULL, NULL, '2027-01-01 06:15:56.658938+00');
ALTER TABLE ONLY public.idem_effects
    ADD CONSTRAINT idem_effects_pkey PRIMARY KEY (id);
CREATE INDEX idem_effects_to_blank ON public.idem_effects USING btree (written_at) WHERE (headers IS NOT NULL);
